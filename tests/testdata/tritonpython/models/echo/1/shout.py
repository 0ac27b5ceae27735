def shout(text, suffix):
    return text.upper() + suffix.encode()
