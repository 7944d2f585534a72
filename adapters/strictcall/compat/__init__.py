"""What the classes of both frameworks share. It is not public."""
