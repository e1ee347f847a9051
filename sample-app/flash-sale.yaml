# Orders wait in the broker, and leave it no faster than the store can take them.
connection:
  url: ${RABBITMQ_URL:-amqp://localhost}

exchanges:
  sale.exchange: { type: topic }

queues:
  sale.orders.queue:
    type: quorum
    bindings:
      - { exchange: sale.exchange, routingKey: order.placed }
    # The app holds this many orders at most, however long the queue is.
    prefetch: 500
    # The store fails above 2,000 a second.
    rateLimit:
      max: ${RATE_LIMIT:-1800}
      per: 1s
    retry: { delays: [1s, 2s] }
