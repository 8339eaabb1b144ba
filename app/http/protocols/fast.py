from app.http.protocols.dispatch import FastPath as FastPath
