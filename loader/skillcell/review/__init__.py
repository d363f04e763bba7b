"""What an operator does: inspecting, trying, approving and revoking."""
