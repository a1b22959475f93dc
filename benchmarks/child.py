"""The child's side of `measuring.in_new_process`. It imports nothing that would be measured."""


def peak_bytes() -> int:
    # Not getrusage: its peak starts from the parent's.
    with open("/proc/self/status") as status:
        (kibibytes,) = (int(line.split()[1]) for line in status if line.startswith("VmHWM:"))
    return 1024 * kibibytes


def report(answered_at: float) -> None:
    """`answered_at` is from `time.monotonic`, which all processes share."""
    print([answered_at, peak_bytes()])
