"""Start, snapshot and stop the recording of a paused server, between its requests."""

from tests.gpu.drivers import Setting, main, run_verb


def drive(setting: Setting) -> dict:
    trace, snapshot = setting.folder / "trace", setting.folder / "snapshot"
    # Request N launches grids of N blocks, and the Nth verb follows it.
    verbs = [("start", trace), ("snapshot", trace, "-o", snapshot), ("stop", trace), ("start", trace), None]
    outcomes = []
    with setting.start(trace, "--paused") as server:
        for request, verb in enumerate(verbs, start=1):
            print(request, file=server.stdin, flush=True)
            print(server.stdout.readline(), end="")
            if verb:
                outcomes.append(run_verb(*verb))
    return {"status": server.returncode, "verbs": outcomes}


if __name__ == "__main__":
    main(drive)
