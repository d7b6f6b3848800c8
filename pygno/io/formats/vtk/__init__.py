"""VTK's own formats, and the process in which its readers run."""
