"""The probe in a DataLoader worker process."""
