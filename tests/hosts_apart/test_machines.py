def test_the_hosts_share_no_name_process_file_or_way_out(lab):
    one, other = lab.add("one"), lab.add("other")
    one.ssh("touch /tmp/mine /var/tmp/mine; setsid sleep 77 >/dev/null 2>&1 &", "ada")
    look = "hostname; id -u; ls /tmp/mine /var/tmp/mine | wc -l"
    look += "; grep -la 'sleep.7[7]' /proc/[0-9]*/cmdline | wc -l"
    assert one.ssh(look, "bob").stdout.split() == ["one", "4002", "2", "1"]
    assert other.ssh(look).stdout.split() == ["other", "0", "0", "0"]
    assert one.ssh("tail -n +2 /proc/net/route | cut -f 1 | sort").stdout.split() == ["fabric0", "login0"]
    one.stop()
    one.start()
    assert one.ssh(look).stdout.split() == ["one", "0", "2", "0"]
