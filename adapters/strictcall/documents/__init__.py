"""What users hand over beside their messages: files, images and sources."""
