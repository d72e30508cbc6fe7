"""What the adapters of the model servers share. Only they import it, since it needs torch."""
