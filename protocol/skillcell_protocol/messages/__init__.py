"""The closed shapes of what cells are asked and what they answer."""
