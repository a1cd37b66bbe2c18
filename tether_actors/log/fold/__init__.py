"""What a log means: the rules that admit an event, and the state that they lead to."""
