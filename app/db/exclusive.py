from app.db.database import Database

exclusive = Database.exclusive
