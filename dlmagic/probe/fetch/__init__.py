"""The probe around each fetch of a batch, in whichever process fetches."""
