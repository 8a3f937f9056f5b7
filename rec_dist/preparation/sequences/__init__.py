"""Users' behaviour, from reviews, tables or lines, to one stored history for each user."""
