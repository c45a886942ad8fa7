"""The report on a folder of runs. It reads their text files, and imports neither torch nor a user's code."""
