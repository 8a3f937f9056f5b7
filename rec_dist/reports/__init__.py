"""Results side by side: the paired comparison of runs, its tables, and the HTML page."""
