"""Filesystems: opening files on disks, in object stores and on web servers."""
