"""What all the parts of one host share."""
