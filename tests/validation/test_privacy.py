"""What a saved snapshot loses, and what it keeps for the rules."""

import pytest

from accel.validation.launch import Launch
from accel.validation.snapshot import Snapshot, load_snapshot, save_snapshot


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "gpu-box7")

    def save_and_load(**fields):
        save_snapshot(Snapshot(**fields), tmp_path / "s.json")
        return load_snapshot(tmp_path / "s.json")

    return save_and_load


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("/mnt/10.9.8.7/lib:/mnt/nfs_10.9.8.7", "/mnt/ADDRESS/lib:/mnt/nfs_ADDRESS"),
        ("/logs/10.9.8.7.log", "/logs/ADDRESS.log"),
        ("/logs/ip-10-9-8-7.log", "/logs/ADDRESS.log"),
        ("tcp:10.9.8.7:2950", "tcp:ADDRESS:2950"),
        ("No route to 10.9.8.7.", "No route to ADDRESS."),
        ("[2001:DB8::7]:2950", "[ADDRESS]:2950"),
        ("fe80::1%eth0", "ADDRESS%eth0"),
        ("2001:db8:0:1:2:3:4:5", "ADDRESS"),
        ("2001:db8::/32", "ADDRESS/32"),
        ("::ffff:10.9.8.7", "::ffff:ADDRESS"),
        ("/mnt/fd00::7:/lib", "/mnt/ADDRESS:/lib"),
        ("ether 02:00:5e:10:00:01", "ether ADDRESS"),
        ("/net/filer/lib:/net/fd00::7/lib", "/net/HOST/lib:/net/HOST/lib"),
        ("/scratch/alice.smith:/scratch2/users/bob/a", "/scratch/USER:/scratch2/users/USER/a"),
        ("/nfs/home1/carol/lib", "/nfs/home1/USER/lib"),
    ],
)
def test_addresses_and_names_go_from_every_part(saved, text, left):
    def fields(text):
        return {
            "launch": Launch(sourced=(text,), container={"image": "IMAGE", "mounts": [text]}),
            "env": {"A": text},
            "facts": {"probe": [{text: text}]},
            "failures": {"probe": text},
        }

    assert saved(**fields(text)) == Snapshot(**fields(left))


@pytest.mark.parametrize(
    "text",
    [
        "/usr/lib/libcublas.so.12.4.5.8",
        "/opt/intel/oneapi/ccl/2021.14.0.1/lib",
        "/opt/cuda-12::/usr/lib/a::/b",
        "/sys/class/net/eth0/0000:3b:00.0",
        "/scratch/setvars.sh",
        "127.0.0.1 [::1]",
        "c10::Error at 09:00:01, std::bad_alloc",
        "/not-utf-8-\udcff",
    ],
)
def test_what_only_looks_like_them_stays(saved, text):
    assert saved(env={"A": text}).env == {"A": text}


def test_versions_stay_and_the_image_goes(saved):
    facts = {"packages": {"nvidia-curand-cu12": "10.3.5.147"}, "kernel": "5.15.167.4-microsoft"}
    launch = Launch(container={"image": "secret-server:1.0", "gpus": "all"})
    snapshot = saved(facts=facts, launch=launch)
    assert snapshot.facts == facts
    assert snapshot.launch.container == {"image": "IMAGE", "gpus": "all"}
