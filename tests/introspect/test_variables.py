"""Which names go to a new interpreter."""

import pytest

from dlmagic.introspect.variables import names_read


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("a.b(c)  # d\n'e'", "a c"),
        ("a = 1\nb = a", ""),
        ("a = a + b", "a b"),
        ("a += 1", "a"),
        ("del a", "a"),
        ("for batch in loader:\n    model(batch)\n    break", "loader model"),
        ("for a in b:\n    pass\na", "a b"),
        ("for a.b in c:\n    pass", "a c"),
        ("if a:\n    b = 1\nb", "a b"),
        ("try:\n    a = b\nexcept C:\n    a", "b C a"),
        ("with a as b:\n    c = b\nc", "a"),
        ("def f(a, b=c):\n    d = a\n    return d + e", "c e"),
        ("class A(B):\n    def f(self):\n        return self.c + d", "B d __name__"),
        ("[a for a in b]", "b"),
        ("import a.b\nfrom c import d\na, d", ""),
        ("await a", "a"),
        ("get_ipython().run_line_magic('time', 'f(a)')", "get_ipython time f a"),
        ("match a:\n    case 1:\n        b = 2\nb", "a b"),
        ("a +", ""),
    ],
)
def test_names_read(source, names):
    assert set(names_read(source)) == set(names.split())
