"""Programs for the driver: whatever takes more than one completion, or changes a request first."""
