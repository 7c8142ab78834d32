#!/usr/bin/env python3
"""Drills examples/kubernetes on a real cluster, and prints a table of what was lost.

It works in a namespace of its own, which it deletes. The load goes to the Service's cluster IP,
so run it on a node, or wherever else that address is routed. The `local` variants send to a node
port instead: run those from outside the cluster, because kube-proxy does not apply
externalTrafficPolicy to traffic from a node or a pod. They send 100 requests a second, and the
`sparse` variants send one, whatever --rate says.

The exit status is 1 if a variant that must lose nothing lost a request to anything but a forced
delete, and 2 if the drill could not run.
"""

import argparse
import ipaddress
import json
import secrets
import shlex
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

ROOT = Path(__file__).resolve().parents[2]
MANIFESTS = ROOT / "examples/kubernetes"
TIMEOUT = "--timeout=120s"
FORCED = "forced delete"
RESTART = "rolling restart"
LAST_POD = "last pod leaves the node"
USUAL_CHANGES = (RESTART, "scale-down", "eviction", FORCED)
# How long a slow load balancer goes on sending to a pod, or to a node that has none left.
LAG_SECONDS = 8
# How long sparse traffic runs before the change, so that each pod has seen some of it.
SPARSE_WARM_UP_SECONDS = 40


@dataclass(frozen=True)
class Variant:
    """A server, and how it differs from deployment.yaml."""

    env: dict[str, str] = field(default_factory=dict)
    # Files under examples/kubernetes that patch the Deployment.
    patches: tuple[str, ...] = ()
    # What lameduck must log as the start of its drain. axum has none.
    cause: str | None = "SIGTERM"
    changes: tuple[str, ...] = USUAL_CHANGES
    replicas: int = 3
    # Whether the Service has externalTrafficPolicy: Local.
    local_policy: bool = False
    # Requests a second, in place of --rate.
    rate: int | None = None
    # Whether the load has a warm-up, and a route that drops a pod LAG_SECONDS late.
    sparse: bool = False
    # A control is expected to lose requests, and shows that the drill can see it.
    is_control: bool = False


SHORT_WAIT = {"LAMEDUCK_DRAIN_MIN": "1s"}
# A request that kube-proxy drops holds a thread until it times out, so this rate is low.
LOCAL = Variant(changes=(LAST_POD,), replicas=1, local_policy=True, rate=100)
SPARSE = Variant(changes=(RESTART,), rate=1, sparse=True)
AXUM = Variant(cause=None, is_control=True)
VARIANTS = {
    "lameduck": Variant(),
    "lameduck-offline-http": Variant(SHORT_WAIT, ("prestop/offline-http.yaml",), "/offline"),
    "lameduck-offline-exec": Variant(SHORT_WAIT, ("prestop/offline-exec.yaml",), "/offline"),
    "lameduck-sleep": Variant(patches=("prestop/sleep.yaml",)),
    "sparse": SPARSE,
    "sparse-fixed-quiet": replace(SPARSE, env={"LAMEDUCK_DRAIN_QUIET": "1s"}, is_control=True),
    "local": replace(LOCAL, patches=("patches/local-traffic.yaml",)),
    "local-plain-probe": replace(LOCAL, is_control=True),
    "axum": AXUM,
    "axum-sleep-1s": replace(AXUM, env={"SLEEP_SECONDS": "1"}),
    "axum-sleep-5s": replace(AXUM, env={"SLEEP_SECONDS": "5"}),
}


class CannotRunError(Exception):
    """Nothing was proved either way."""


@dataclass
class Tally:
    sent: int = 0
    failed: int = 0
    seconds_to_leave: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Kubectl:
    context: str
    namespace: str

    def argv(self, *args: str) -> list[str]:
        return ["kubectl", "--context", self.context, "--namespace", self.namespace, *args]

    def __call__(self, *args: str, stdin: str = "") -> str:
        return subprocess.check_output(self.argv(*args), input=stdin, text=True)

    def pods(self) -> list[str]:
        return self("get", "pods", "-o=jsonpath={.items[*].metadata.name}").split()

    @contextmanager
    def background(self, *args: str, stdout: IO[str] | int) -> Iterator["subprocess.Popen[str]"]:
        with subprocess.Popen(self.argv(*args), stdout=stdout, text=True) as process:
            try:
                yield process
            finally:
                process.terminate()


@contextmanager
def namespace(context: str) -> Iterator[Kubectl]:
    kubectl = Kubectl(context, f"lameduck-drill-{secrets.token_hex(4)}")
    kubectl("create", "namespace", kubectl.namespace)
    try:
        yield kubectl
    finally:
        kubectl("delete", "namespace", kubectl.namespace, TIMEOUT)


def deploy(kubectl: Kubectl, variant: Variant, options: argparse.Namespace) -> None:
    token = secrets.token_hex(16)
    kubectl("create", "secret", "generic", "web-offline", f"--from-literal=token={token}")
    container = {
        "name": "web",
        "image": options.image if variant.cause else options.axum_image,
        "imagePullPolicy": options.pull_policy,
        "env": [{"name": name, "value": value} for name, value in variant.env.items()],
    }
    spec = {"replicas": variant.replicas, "template": {"spec": {"containers": [container]}}}
    patches = [json.dumps({"spec": spec})]
    for name in variant.patches:
        patches.append((MANIFESTS / name).read_text().replace("$OFFLINE_TOKEN", token))
    deployment = (MANIFESTS / "deployment.yaml").read_text()
    for patch in patches:
        deployment = kubectl("patch", "--local", "-f-", "-o=yaml", "-p", patch, stdin=deployment)
    others = [f"--filename={MANIFESTS}/{name}.yaml" for name in ("service", "disruption-budget")]
    kubectl("apply", "-f-", *others, stdin=deployment)
    if variant.local_policy:
        policy = f"--patch-file={MANIFESTS}/patches/local-traffic-service.yaml"
        kubectl("patch", "service/web", policy)
        # The drill stands in for the load balancer, so the cloud need not make one.
        kubectl("patch", "service/web", "-p", json.dumps({"spec": {"type": "NodePort"}}))


@contextmanager
def late_route(kubectl: Kubectl) -> Iterator[None]:
    """The Service `late`, which gains a pod when `web` does and drops it LAG_SECONDS later."""
    kubectl("rollout", "status", "deployment/web", TIMEOUT)
    kubectl("create", "service", "clusterip", "late", "--tcp=80:8080")
    kubectl("patch", "service/late", "-p", json.dumps({"spec": {"selector": None}}))
    timers: list[threading.Timer] = []

    def slice_name(address: str) -> str:
        return f"late-{ipaddress.ip_address(address).packed.hex()}"

    def add(address: str) -> None:
        labels = {"kubernetes.io/service-name": "late"}
        endpoints = {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": slice_name(address), "labels": labels},
            "addressType": f"IPv{ipaddress.ip_address(address).version}",
            "ports": [{"name": "80-8080", "port": 8080}],
            "endpoints": [{"addresses": [address]}],
        }
        kubectl("apply", "-f-", stdin=json.dumps(endpoints))

    def follow(events: IO[str]) -> None:
        known: set[str] = set()
        for event in events:
            ready = set(event.split())
            for address in ready - known:
                add(address)
            for address in known - ready:
                drop = ["delete", "endpointslice", slice_name(address)]
                timers.append(threading.Timer(LAG_SECONDS, kubectl, drop))
                timers[-1].start()
            known = ready

    template = '{.endpoints[?(@.conditions.ready==true)].addresses[0]}{"\\n"}'
    watch = ("get", "endpointslices", "-l=kubernetes.io/service-name=web", "--watch")
    with kubectl.background(*watch, f"-o=jsonpath={template}", stdout=subprocess.PIPE) as process:
        follower = threading.Thread(target=follow, args=[process.stdout], daemon=True)
        follower.start()
        yield
        process.terminate()
        follower.join()
    for timer in timers:
        timer.join()


def routed_address(kubectl: Kubectl, variant: Variant) -> str:
    """The host and port for the load, once the proxy has heard of them."""
    if variant.local_policy:
        host = kubectl("get", "pods", "-o=jsonpath={.items[0].status.hostIP}")
        port = int(kubectl("get", "service/web", "-o=jsonpath={.spec.ports[0].nodePort}"))
    else:
        service = "service/late" if variant.sparse else "service/web"
        host, port = kubectl("get", service, "-o=jsonpath={.spec.clusterIP}"), 80
    for _ in range(30):
        try:
            with socket.create_connection((host, port), timeout=1) as connection:
                if variant.local_policy and connection.getsockname()[0] == host:
                    raise CannotRunError("run the `local` variants from outside the cluster")
                return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        except OSError:
            time.sleep(1)
    raise CannotRunError(f"the Service at {host} cannot be reached from here; run on a node")


def commands(change: str, kubectl: Kubectl, pods: list[str], out: Path) -> str:
    """The shell command that makes a change, and ends when the pods that leave are gone."""
    victim = pods[0]
    if change == RESTART:
        steps = [
            kubectl.argv("rollout", "restart", "deployment/web"),
            kubectl.argv("rollout", "status", "deployment/web", TIMEOUT),
            kubectl.argv("wait", "--for=delete", "pod", *pods, TIMEOUT),
        ]
    elif change == "scale-down":
        # The ReplicaSet chooses its victims, and takes the cheapest.
        cheap = "controller.kubernetes.io/pod-deletion-cost=-1"
        kubectl("annotate", "pod", *pods[1:], cheap)
        steps = [
            kubectl.argv("scale", "deployment/web", "--replicas=1"),
            kubectl.argv("wait", "--for=delete", "pod", *pods[1:], TIMEOUT),
        ]
    elif change == LAST_POD:
        # The load goes on as a load balancer's would, until its health check of the node fails.
        steps = [
            kubectl.argv("scale", "deployment/web", "--replicas=0"),
            ["sleep", str(LAG_SECONDS)],
        ]
    elif change == "eviction":
        # The call that `kubectl drain` makes for each pod, without cordoning anyone's node.
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": victim}}
        body = out / "eviction.json"
        body.write_text(json.dumps(eviction))
        path = f"/api/v1/namespaces/{kubectl.namespace}/pods/{victim}/eviction"
        steps = [
            kubectl.argv("create", "--raw", path, "-f", str(body)),
            kubectl.argv("wait", "--for=delete", "pod", victim, TIMEOUT),
        ]
    else:
        # The API forgets the pod at once, so there is nothing to wait on.
        steps = [
            kubectl.argv("delete", "pod", victim, "--force", "--grace-period=0"),
            ["sleep", "5"],
        ]
    return " && ".join(map(shlex.join, steps))


@contextmanager
def departures(kubectl: Kubectl) -> Iterator[dict[str, float]]:
    """For each pod, the seconds from its deletion until the API no longer has it."""
    template = '{.type} {.object.metadata.name} {.object.metadata.deletionTimestamp}{"\\n"}'
    watch = ("get", "pods", "--watch", "--output-watch-events", f"-o=jsonpath={template}")
    began: dict[str, float] = {}
    took: dict[str, float] = {}

    def follow(events: IO[str]) -> None:
        for event in events:
            kind, pod, *deleting = event.split()
            if deleting:
                began.setdefault(pod, time.monotonic())
                if kind == "DELETED":
                    took[pod] = time.monotonic() - began[pod]

    with kubectl.background(*watch, stdout=subprocess.PIPE) as process:
        follower = threading.Thread(target=follow, args=[process.stdout], daemon=True)
        follower.start()
        yield took
        process.terminate()
        follower.join()


def drill(
    url: str, during: str, rate: int, out: Path, options: argparse.Namespace
) -> dict[str, Any]:
    argv = [options.lameduck, "drill", "--url", url, "--during", during, "--json"]
    argv += ["--rate", str(rate), "--body", "one order", "--report", f"{out}/report.html"]
    with (out / "drill.log").open("w") as log:
        done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=log, text=True, check=False)
    (out / "result.json").write_text(done.stdout)
    if done.returncode not in (0, 1):
        raise CannotRunError(f"the drill could not run, or could not reach its rate; see {out}")
    result: dict[str, Any] = json.loads(done.stdout)
    for warning in result["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    return result


def measure(
    change: str, kubectl: Kubectl, variant: Variant, out: Path, options: argparse.Namespace
) -> Tally:
    out.mkdir(parents=True, exist_ok=True)
    kubectl("scale", "deployment/web", f"--replicas={variant.replicas}")
    kubectl("rollout", "status", "deployment/web", TIMEOUT)
    address = routed_address(kubectl, variant)
    pods = kubectl.pods()
    during, rate = commands(change, kubectl, pods, out), variant.rate or options.rate
    if variant.sparse:
        during = f"sleep {SPARSE_WARM_UP_SECONDS} && {during} && sleep {LAG_SECONDS}"
    with ExitStack() as stack:
        for pod in pods:
            log = stack.enter_context((out / f"{pod}.log").open("w"))
            stack.enter_context(kubectl.background("logs", "--follow", pod, stdout=log))
        took = stack.enter_context(departures(kubectl))
        subprocess.run(options.before_each, shell=True, check=True, stdout=sys.stderr)
        result = drill(f"http://{address}/", during, rate, out, options)
        if change == LAST_POD:
            kubectl("wait", "--for=delete", "pod", *pods, TIMEOUT)

    if not took:
        raise CannotRunError(f"no pod left; see {out}")
    if change == FORCED:
        return Tally(result["sent"], result["failed"])
    # A hook that is refused goes unnoticed otherwise, since SIGTERM drains just as well.
    for pod in took:
        if variant.cause and f"({variant.cause})" not in (out / f"{pod}.log").read_text():
            raise CannotRunError(f"{variant.cause} did not start the drain of {pod}; see {out}")
    return Tally(result["sent"], result["failed"], list(took.values()))


def run(name: str, options: argparse.Namespace) -> dict[str, list[Tally]]:
    variant = VARIANTS[name]
    tallies: dict[str, list[Tally]] = {change: [] for change in variant.changes}
    first, *others = variant.changes
    with namespace(options.context) as kubectl, ExitStack() as stack:
        deploy(kubectl, variant, options)
        if variant.sparse:
            stack.enter_context(late_route(kubectl))
        for number, change in enumerate([first] * options.restarts + others, 1):
            out = options.out / name / f"{number}-{change.replace(' ', '-')}"
            tally = measure(change, kubectl, variant, out, options)
            tallies[change].append(tally)
            print(f"{name}, {change}: {tally.failed} of {tally.sent} failed", file=sys.stderr)
    return tallies


def row(name: str, tallies: dict[str, list[Tally]]) -> str:
    cells = [
        f"{sum(t.failed for t in runs):,} of {sum(t.sent for t in runs):,}"
        for runs in tallies.values()
    ]
    left = [seconds for runs in tallies.values() for t in runs for seconds in t.seconds_to_leave]
    cells.append(f"{statistics.median(left):.1f} s ({min(left):.1f} to {max(left):.1f})")
    return f"| {name} | {' | '.join(cells)} |"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--context", required=True, help="the kubectl context of the cluster to use")
    add("--image", required=True, help="an image of examples/testbed.rs")
    add("--axum-image", help="an image of tests/kubernetes/axum, to compare with")
    add("--pull-policy", default="IfNotPresent", choices=["Always", "IfNotPresent", "Never"])
    add("--variant", action="append", choices=VARIANTS, help="repeatable (default: all but local)")
    add("--lameduck", default=ROOT / "target/release/lameduck", help="the drill's binary")
    add("--rate", type=int, default=1000, help="POSTs a second (default: 1000)")
    add("--restarts", type=int, default=5, help="runs of a variant's first change (default: 5)")
    add("--before-each", default="true", metavar="COMMAND", help="run before each drill")
    add("--out", type=Path, default=ROOT / "target/kubernetes", help="for reports and pods' logs")
    options = parser.parse_args()
    possible = [name for name, variant in VARIANTS.items() if variant.cause or options.axum_image]
    options.variant = options.variant or [n for n in possible if not VARIANTS[n].local_policy]
    if not set(options.variant) <= set(possible):
        parser.error("the axum variants need --axum-image")
    return options


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    lost = False
    columns: tuple[str, ...] = ()
    try:
        for name in options.variant:
            tallies = run(name, options)
            if columns != VARIANTS[name].changes:
                columns = VARIANTS[name].changes
                print(f"\n| | {' | '.join(columns)} | a pod left in |")
                print(f"{'|---' * (len(columns) + 2)}|")
            print(row(name, tallies), flush=True)
            graceful = (t for change in columns if change != FORCED for t in tallies[change])
            lost |= not VARIANTS[name].is_control and any(t.failed for t in graceful)
    except (CannotRunError, OSError, subprocess.CalledProcessError, KeyboardInterrupt) as error:
        print(f"error: {str(error) or 'interrupted'}", file=sys.stderr)
        return 2
    return int(lost)


if __name__ == "__main__":
    sys.exit(main())
