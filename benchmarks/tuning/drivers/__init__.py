"""Scripts that run a library's model on synthetic data. Each is copied into a project folder of its own."""
