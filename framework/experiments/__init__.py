"""Work on whole runs, such as scoring them."""
