"""Classes that libraries build are the same in each run, and a real change to one is still seen."""

from test_checkpoint import job  # noqa: F401

MODELS = """
    import datetime, enum, typing
    from typing import Annotated, Literal
    import attrs, msgspec, pydantic
    from pydantic import BaseModel, Field

    class Box[T](BaseModel):
        item: T
        size: int = 1  # generic

    T = typing.TypeVar("T")

    class OldBox(BaseModel, typing.Generic[T]):
        item: T
        size: int = 1  # old generic

    class Kind(enum.StrEnum):
        A = "a"

    class Inner(BaseModel):
        size: Annotated[int, Field(gt=0, description="d")] = 1  # nested
        kind: Kind | Literal["x", "y"] = Kind.A
        when: datetime.date | None = None
        tags: set[str] = Field(default_factory=lambda: set("abcdefg"))

    class Outer(BaseModel):
        inners: list[Inner] = [Inner()]
        first: str = ""
        second: str = ""
        third: str = ""

    class Tree(BaseModel):
        children: list["Tree"] = []
        leaf: "Leaf | None" = None

    class Leaf(BaseModel):
        up: Tree | None = None
        size: int = 1  # recursive

    def make_local():
        unrelated = object(), time.time()
        class Local(BaseModel):
            size: int = 1  # local
        return Local

    Local = make_local()
    Made = pydantic.create_model("Made", size=(int, 1))

    @pydantic.dataclasses.dataclass
    class Data:
        size: int = Field(default=1, ge=0)

    class Checked(BaseModel):
        model_config = pydantic.ConfigDict(frozen=True, str_max_length=1)
        a: int = 0
        b: Annotated[int, pydantic.AfterValidator(lambda b: b + 1)] = 0
        _hidden: int = pydantic.PrivateAttr(default=1)

        @pydantic.field_validator("a")
        @classmethod
        def raised(cls, a): return a + 1

        @pydantic.model_validator(mode="after")
        def whole(self): return self

        @pydantic.field_serializer("b")
        def shown(self, b): return b

        @pydantic.computed_field
        @property
        def extra(self) -> int: return 1

    @attrs.define
    class Slotted:
        size: int = attrs.field(default=1, validator=attrs.validators.instance_of(int), converter=int)
        tags: set = attrs.Factory(lambda: set("abcdefg"))

    @attrs.frozen(slots=False, order=True)
    class Frozen:
        size: int = 1  # frozen

    @attrs.frozen(cache_hash=True)
    class Hashed:
        size: int = 1  # hashed

    class Packed(msgspec.Struct):
        size: int = 1  # struct

    def each(name, function, records=(0,)):
        def paid(record):
            time.sleep(0.002)
            return called(name, function(record))
        results = ad.from_iterable(records).map(paid).map(lambda made: (made, "early")[0]).collect()
        show(name, getattr(results[0], "size", results[0]))

    adapter, held = pydantic.TypeAdapter(list[Inner]), Outer(first="", second="", third="")
    held_attrs = Slotted()
    each("generic", lambda _: Box[int](item=0))
    each("old_generic", lambda _: OldBox[Kind](item="a").size)
    each("nested", lambda _: Outer().inners[0])
    each("recursive", lambda _: Tree(leaf={}).leaf.size)
    each("local", lambda _: Local())
    each("made", lambda _: Made())
    each("dataclass", lambda _: Data())
    each("validator", lambda _: Checked(a=0).a)
    each("annotated", lambda _: Checked(b=0).b)
    each("private", lambda _: Checked()._hidden)
    each("computed", lambda _: Checked().model_dump()["extra"])
    each("adapter", lambda _: adapter.validate_python([{}])[0].size)
    each("held", lambda _: held.inners[0].size)
    each("record", lambda record: record.inners[0].size, [held])
    each("generic_record", lambda record: record.size, [Box[str](item="")])
    each("attrs", lambda _: Slotted())
    each("attrs_held", lambda _: held_attrs.size)
    each("attrs_record", lambda record: record.size, [held_attrs])
    each("frozen", lambda _: Frozen())
    each("hashed", lambda _: {Hashed()}.pop())
    each("hashed_record", lambda record: record.size, [Hashed()])
    each("struct", lambda _: Packed())
"""


def test_models_repeat_no_call_until_they_change(job):  # noqa: F811
    job.env["ADRYAD_WORKERS"] = "1"
    job.write(MODELS)
    first = job.run()
    assert set(first.values()) == {1}
    assert job.run() == first
    # The script's own sets are in another order, which a function could see. Its calls are still found.
    redone = [name for name, vertices in zip(first, job.redone, strict=True) if vertices]
    assert (set(redone) - {"attrs_record"}, job.calls) == (set(), {}), job.said

    job.edit('"early"', '"late"')
    job.edit("class Box", "# Lines move.\nclass Box")
    assert (job.run(), job.calls) == (first, {})

    for old in ("= 1  #", "(int, 1)", "default=1", "a + 1", "b + 1", "return 1"):
        job.edit(old, old.replace("1", "2"))
    assert job.run() == dict.fromkeys(first, 2)
