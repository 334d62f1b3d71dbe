"""K and E (Ćwirlej 2026): whether the size of the MLP's activations shows that an answer is available, or wrong."""
