"""The inside of an open simulator: feeding, running, recording and parameters."""
