"""What is stored: records, the results file, known faults, and a project's settings and tolerances."""
