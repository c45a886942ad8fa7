"""Work on whole runs: scoring, filming and exporting their policies."""
