"""Wire types, error codes and the canonical form, shared by the server and its clients."""
