"""What the drop-ins for LeRobot's classes share. It needs only NumPy."""
