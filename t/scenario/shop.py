"""An ordinary FastAPI service, which knows nothing of A2A.  Usage: shop.py PORT"""

import asyncio
import sys
from typing import Annotated, Any

import uvicorn
from fastapi import BackgroundTasks, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

KEY = "shop-secret"


def authorize(given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> None:
    if given.credentials != KEY:
        raise HTTPException(401, f"{given.credentials} is not a key")


app = FastAPI(dependencies=[Depends(authorize)])


class Order(BaseModel):
    item: str
    quantity: int = Field(gt=0)


class Change(BaseModel):
    quantity: int = Field(gt=0)


class Export(BaseModel):
    item: str


orders: dict[int, Order] = {}
exports: list[dict[str, Any]] = []


def find(id: int) -> Order:
    if id not in orders:
        raise HTTPException(404, f"There is no order {id}")
    return orders[id]


@app.post("/orders", status_code=201)
def create_order(order: Order, response: Response) -> dict[str, int]:
    id = max(orders, default=0) + 1
    orders[id] = order
    response.headers["Location"] = f"/orders/{id}"
    return {"id": id}


@app.get("/orders")
def list_orders(
    item: Annotated[list[str], Query()], limit: int = 10, reverse: bool = False
) -> list[int]:
    return sorted((id for id in orders if orders[id].item in item), reverse=reverse)[:limit]


@app.get("/orders/{id}")
def get_order(id: int) -> Order:
    return find(id)


@app.put("/orders/{id}")
def replace_order(id: int, order: Order) -> Order:
    orders[id] = order
    return order


@app.patch("/orders/{id}")
def change_order(id: int, change: Change) -> Order:
    find(id).quantity = change.quantity
    return orders[id]


@app.delete("/orders/{id}", status_code=204)
def delete_order(id: int) -> None:
    find(id)
    del orders[id]


@app.get("/items/{name}")
def get_item(name: str, note: str = "") -> dict[str, str]:
    return {"name": name, "note": note}


async def run_export(job: dict[str, Any], item: str) -> None:
    job["status"] = "in_progress"
    # However fast the host is, somebody sees it unfinished.
    while job["polls"] < 2:
        await asyncio.sleep(0.005)
    rows = [f"{id},{order.quantity}\n" for id, order in orders.items() if order.item == item]
    job |= {"status": "done", "csv": "".join(rows)} if rows else {"status": "failed"}


@app.post("/exports", status_code=202)
def start_export(
    export: Export, request: Request, response: Response, tasks: BackgroundTasks
) -> dict[str, str]:
    exports.append({"status": "queued", "polls": 0})
    tasks.add_task(run_export, exports[-1], export.item)
    response.headers["Location"] = str(request.url_for("export_status", id=len(exports) - 1))
    return {"status": "queued"}


@app.get("/exports/{id}", response_model=None)
def export_status(id: int, request: Request) -> Response | dict[str, str]:
    job = exports[id]
    job["polls"] += 1
    if job["status"] == "done":
        return RedirectResponse(request.url_for("export_file", id=id), 303)
    if job["status"] == "failed":
        return {"status": "failed", "detail": "Nobody ordered that"}
    return {"status": job["status"]}


@app.get("/exports/{id}/file")
def export_file(id: int) -> Response:
    return Response(exports[id]["csv"], media_type="text/csv")


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
