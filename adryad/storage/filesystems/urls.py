"""The parts of a URL, and its spelling in messages."""

import re
from urllib.parse import unquote

# A chain such as `simplecache::zip://a.txt::s3://bucket/b.zip`: wrappers, the file, and what holds it.
_URL = re.compile(r"((?:\w+::)*)([A-Za-z][\w+.-]*://(?:\[[^]/]*\])?.*?)(::.*)?", re.DOTALL)
# These hold their files themselves, so a `::` after one of them is part of a name.
_SERVED = re.compile(r"(\w+::)*(s3a?|gs|gcs|abfss?|az|adl|oss|https?|s?ftp|ssh|hdfs|webhdfs|smb)://")
_VERSION_QUERY = re.compile(r"\?version[Ii]d=.*")
# A web address's login, any other's password, and a query string, which may sign it.
SECRET = re.compile(
    r"(?:(?<=http://)|(?<=https://))[^/\s]*@|(?<=://)[^/\s:]*:[^/\s]*@|\?[^\s/=]*=(?:(?!::)[^\s'\"])*"
)


def is_url(path: str) -> bool:
    return "://" in path and bool(_URL.fullmatch(path))


def links(path: str) -> tuple[str, str, str]:
    """The link of a chain that names the file, with what comes before and after it."""
    if not (found := _URL.fullmatch(path) if "::" in path else None):
        return "", path, ""
    return (
        (found[1], path[found.end(1) :], "") if _SERVED.match(path) else (found[1], found[2], found[3] or "")
    )


def is_web(path: str) -> bool:
    return links(path)[1].startswith(("http://", "https://"))


def inside(folder: str, name: str) -> str:
    before, own, after = links(folder)
    return f"{before}{own}{'' if own.endswith('://') else '/'}{name}{after}"


def parent_and_name(path: str) -> tuple[str, str]:
    before, own, after = links(path)
    parent, _, name = own.rpartition("/")
    return f"{before}{parent}{'/' if parent.endswith(':/') else ''}{after}", name


def without_secrets(path: str) -> str:
    """A URL for messages: without its password, or the query string that may sign it."""
    return SECRET.sub("", path) if is_url(path) else path


def own_name(path: str) -> str:
    """The part of a path or URL that ends with the file's suffix. Only the web has queries."""
    if "://" not in path:
        return path
    own = links(path)[1]
    if is_web(own):
        return without_secrets(own).partition("?")[0]
    address, mark, rest = _VERSION_QUERY.sub("", own).partition("?")
    return without_secrets(address) + mark + rest


def reason_without_secrets(error: BaseException, url: str) -> str:
    """What a library says went wrong. It may quote the URL in a spelling of its own."""
    text = SECRET.sub("", str(error))
    for secret in SECRET.findall(url):
        text = text.replace(secret, "").replace(unquote(secret), "")
    return f"{type(error).__name__}: {text}"
