"""The host's side of the walls: starting cells, talking to them and ending them, on Linux."""
