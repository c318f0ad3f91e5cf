"""Usage: call.py CLIENT URL. Makes three calls with a Python client, and prints each login."""

import sys

import urllib3
from github import Auth, Github

client, url = sys.argv[1:]
if client == "PyGithub":
    github = Github(base_url=url, auth=Auth.Token("abc"), seconds_between_requests=0)
    assert github.get_rate_limit().resources.core.limit == 2
    logins = [github.get_user("octocat").login for _ in range(3)]
else:
    pool = urllib3.PoolManager(retries=urllib3.Retry(total=1))
    logins = [pool.request("GET", f"{url}/users/octocat").json()["login"] for _ in range(3)]
print(*logins)
