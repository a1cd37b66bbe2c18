"""What the providers' modules share."""
