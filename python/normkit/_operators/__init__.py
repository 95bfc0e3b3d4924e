"""The operators' signatures and documentation. The extension module does all their work."""
