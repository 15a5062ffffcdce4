"""The same agent as a server, with two seconds of its own set-up."""

import hashlib
import os

import uvicorn
from fastapi import FastAPI
from long_agent import run

INDEX = hashlib.pbkdf2_hmac("sha256", b"catalogue", b"", int(os.environ["SET_UP_ROUNDS"]))
app = FastAPI()


@app.post("/chat")
def chat() -> str:
    return run()


uvicorn.run(app, port=int(os.environ["PORT"]), log_level="warning")
