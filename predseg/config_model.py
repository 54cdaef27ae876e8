"""The base classes of the pydantic models that validate the sections of params.yaml."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

ThresholdCount = Annotated[int, Field(ge=1, le=1000)]


class ConfigModel(BaseModel):
    """An immutable model that rejects NaN, infinity and unknown names, such as misspelt ones."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ConfigOverride(ConfigModel):
    """New values for some parameters of a config, as `{section: {parameter: value}}`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, dict[str, Any]] = Field(init=False)

    def apply[Config: ConfigModel](self, config: Config) -> Config:
        """Return a validated copy of `config` with the new values."""
        sections = config.model_dump()
        for name, values in self.__pydantic_extra__.items():
            sections[name] = sections.get(name, {}) | values
        return config.model_validate(sections)
