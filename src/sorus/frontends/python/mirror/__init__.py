"""Traced code never touches the caller's objects. It works on copies, made as it reaches them, in
which arrays are tracers. Each step from one object to the next becomes a line of the guard, a
generated function that takes the same steps at every call."""
