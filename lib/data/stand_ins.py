"""The tokens that take the place of text which a model must carry over unchanged, such as an address."""

# They are private-use characters, which a vocabulary that was made with `--stand-ins` holds as a token each.
STAND_INS = tuple(chr(code) for code in range(0xF7F0, 0xF7F8))
