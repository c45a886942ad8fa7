"""Errors, spaces, masks, ranks, schedules and files, which every other package uses."""
