"""From a case and a backend to records."""
