from benchmarks.soak.audit import audit


def test_the_soak_runs_audit_finds_each_kind_of_fault():
    shipments = [(1, "once"), (2, "twice"), (2, "twice"), (3, "unpaid")]
    findings = audit({"once", "twice", "reviewed", "lost"}, shipments, {"reviewed"}, stuck=1)
    assert findings == {"lost": 1, "doubled": 1, "shipped without money": 1, "stuck": 1}
