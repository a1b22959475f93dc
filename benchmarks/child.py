"""The child's side of `measuring.in_new_process`. It imports nothing that would be measured."""


def report(answered_at: float) -> None:
    """`answered_at` is from `time.monotonic`, which all processes share."""
    # Not getrusage: its peak starts from the parent's.
    with open("/proc/self/status") as status:
        (kibibytes,) = (int(line.split()[1]) for line in status if line.startswith("VmHWM:"))
    print([answered_at, 1024 * kibibytes])
