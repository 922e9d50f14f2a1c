"""Learning from transitions that a program supplies."""
