"""Settings of the console and the API."""

from pydantic import BaseModel, Field, SecretStr, field_validator

MIN_TOKEN_LENGTH = 16


class WebSettings(BaseModel):
    token: SecretStr | None = Field(
        None,
        description="The secret that the console and the API ask for. "
        "Without one, loopback is open and any other address uses the data folder's `token` file.",
    )
    max_upload_gb: float = Field(4.0, gt=0, description="The largest file that may be uploaded.")

    @field_validator("token", mode="before")
    @classmethod
    def _check_token(cls, token: object) -> object:
        if not isinstance(token, str):
            return token
        token = token.strip()
        if token and (len(token) < MIN_TOKEN_LENGTH or not token.isascii()):
            raise ValueError(f"must be at least {MIN_TOKEN_LENGTH} ASCII characters")
        return token or None
