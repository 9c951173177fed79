"""Everything that trains or runs a network. Only this subpackage imports torch."""
