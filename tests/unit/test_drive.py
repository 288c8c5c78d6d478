from colab_mcp.remote import drive


def test_drive_is_found_by_its_type_wherever_it_is_mounted(tmp_path):
    (tmp_path / "table").write_text(
        "overlay / overlay rw 0 0\n"
        "tmpfs /content/drive tmpfs rw 0 0\n"
        "drive /content/my\\040files fuse.drive rw,nosuid 0 0\n"
    )
    assert drive.mounts(str(tmp_path / "table")) == ["/content/my files"]
    assert drive.mounts(str(tmp_path / "absent")) == []
