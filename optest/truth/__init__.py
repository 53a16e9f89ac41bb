"""What an op should return at a point, and how far it may be from that. docs/error-model.md maps these files."""
