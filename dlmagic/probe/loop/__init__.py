"""The probe in the process that runs the user's training loop."""
