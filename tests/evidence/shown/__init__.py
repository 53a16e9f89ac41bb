"""Small inputs on which the catalogue's known faults show."""
