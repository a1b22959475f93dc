"""Operations composed of primitives, which more than one frontend needs."""
