"""A service in Python. Usage: peer.py URL COMMAND QUEUE. It prints what it has seen as JSON."""

import datetime
import decimal
import json
import sys

import pika

NOT_UTF8 = b"\x00\xff\xfe\x80"
TYPED = {
    "id": 9007199254740993,
    "small-long": pika.compat.long(12),
    "int": 12,
    "flag": True,
    "bytes": NOT_UTF8,
    "price": decimal.Decimal("2.50"),
    "when": datetime.datetime(2024, 1, 2),
    "nested": {"list": [1, pika.compat.long(2), -(2**63), None]},
}

url, command, queue = sys.argv[1:]
connection = pika.BlockingConnection(pika.URLParameters(url))
channel = connection.channel()
channel.confirm_delivery()


def send(to, body, **properties):
    channel.basic_publish("", to, body, pika.BasicProperties(**properties))


def receive(source, count, after_subscribing=lambda: None, on_each=lambda properties, body: None):
    seen = []

    def take(_channel, _method, properties, body):
        seen.append({"body": json.loads(body), "type": properties.content_type, "headers": properties.headers})
        on_each(properties, json.loads(body))
        if len(seen) == count:
            channel.stop_consuming()

    channel.basic_consume(source, take, auto_ack=True)
    after_subscribing()
    channel.start_consuming()
    return seen


def publish():
    headers = {
        "big": 2**40,
        "bytes": b"raw",
        "price": decimal.Decimal("2.50"),
        "when": datetime.datetime(2024, 1, 2),
        "nested": {"list": [1, "two", None]},
    }
    send(queue, json.dumps({"note": "café"}))
    send(queue, "café".encode(), content_type="text/plain", content_encoding="utf-8")
    send(queue, str({"not": "json"}), content_type="application/json", headers=headers)
    send(queue, json.dumps(None))


def read_parked():
    _, properties, body = channel.basic_get(queue, auto_ack=True)
    return {"body": body.decode(), "headers": {name: repr(value) for name, value in properties.headers.items()}}


def publish_typed():
    send(queue, "1", headers=TYPED, correlation_id=NOT_UTF8)


def read_typed():
    """Tells for each header whether the message has the very bytes that pika writes for it."""
    frames = []
    decode = pika.BasicProperties.decode
    pika.BasicProperties.decode = lambda self, data, *rest: frames.append(data) or decode(self, data, *rest)
    _, properties, _ = channel.basic_get(queue)

    def entry(name):
        pieces = []
        pika.data.encode_table(pieces, {name: TYPED[name]})
        return b"".join(pieces[1:])

    return {
        "changed": [name for name in TYPED if entry(name) not in frames[0]],
        "id": str(properties.headers["id"]).rstrip("L"),
        "correlationId": properties.correlation_id.hex(),
    }


def call():
    def ask():
        for code in ["A", "old"]:
            send(queue, json.dumps({"code": code}), reply_to="amq.rabbitmq.reply-to", correlation_id=code)

    return receive("amq.rabbitmq.reply-to", 2, after_subscribing=ask)


def serve():
    def answer(properties, body):
        if not properties.reply_to:
            return
        refused = body["item"] == "moon"
        reply = {"error": {"code": "SOLD_OUT", "message": "No moon"}} if refused else {"cents": 250}
        headers = {"x-warren-error": True} if refused else None
        send(properties.reply_to, json.dumps(reply), correlation_id=properties.correlation_id, headers=headers)

    return receive(queue, 4, on_each=answer)


commands = {
    "publish": publish,
    "read-parked": read_parked,
    "publish-typed": publish_typed,
    "read-typed": read_typed,
    "call": call,
    "serve": serve,
}
print(json.dumps(commands[command](), default=str))
connection.close()
